"""What `ctr` hands to its users, and the wording that the commands and the pictures share."""
