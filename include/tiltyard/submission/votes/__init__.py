"""What people and judges say of a submission."""
