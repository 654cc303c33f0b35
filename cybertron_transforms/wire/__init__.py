"""What a generated shadow calls at run time. Workers import this, and none of the analysis."""
