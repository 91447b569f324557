"""`cadnode import`: labelled CT in the forms that it comes in, into a data set."""
