"""The engine: it makes a Learner of an algorithm's maths and any strategies."""
