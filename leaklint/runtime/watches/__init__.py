"""What each kind of finding is measured by."""
