"""The alerts. They move only when a bucket of the ledger closes."""
