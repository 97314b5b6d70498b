"""Assessment of the controls of compliance frameworks from evaluated measures and attestations."""
