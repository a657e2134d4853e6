"""What to change so that a leak ends: from a finding's evidence to edits of its own file."""
