"""What varies from one iteration to the next."""
