"""What a comparison found, in sentences that a client can read."""
