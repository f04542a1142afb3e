"""What each kind of operation is checked on."""
