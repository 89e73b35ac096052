"""Keying users' code by what it says, so that an edit outdates its results and a comment does not."""
