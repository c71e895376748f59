"""A neural model of recorded columns, with a small hidden state that is summed out exactly."""
