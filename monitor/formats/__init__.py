"""Bytes and files in, batches out."""
