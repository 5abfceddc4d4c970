"""The index: a cached table with a row for each step, which holds its numbers and says where its images are."""
