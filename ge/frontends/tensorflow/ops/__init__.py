"""The translators, a family of ops in each module."""
