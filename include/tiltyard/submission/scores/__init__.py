"""What is measured of a submission."""
