"""The translators, a family of ATen ops in each module."""
