"""What an operator runs: backup, restore and doctor."""
