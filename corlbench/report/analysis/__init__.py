"""From records to metrics, ranks, intervals and ties."""
