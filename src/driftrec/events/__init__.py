"""Files and tables in, validated and time-ordered columns out."""
