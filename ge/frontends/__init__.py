"""Importers, which translate other frameworks' models into graphs of GE ops."""
