"""What users write passes with, and what runs those passes."""
