"""The detection matrix: how often each planted harm is detected, and how often each healthy system raises a finding."""
