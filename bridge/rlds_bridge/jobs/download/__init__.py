"""`download`: find the sources -> plan each dataset's files -> fetch them into a staging folder -> publish -> index."""
