"""What a person looks at: pictures, the page, tables and the terminal."""
