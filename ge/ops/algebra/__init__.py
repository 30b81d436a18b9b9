"""GE ops of linear algebra."""
