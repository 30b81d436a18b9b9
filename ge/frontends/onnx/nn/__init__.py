"""The translators of neural-network layers."""
