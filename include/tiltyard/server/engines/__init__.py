"""What generates the candidates."""
