"""Studies on S3. Every command works on a local folder, which a mirror keeps in step with the bucket."""
