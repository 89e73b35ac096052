"""Published leaderboards: submissions, checking them, and the boards and site built from them."""
