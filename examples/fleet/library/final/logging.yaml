# In the final layer, so that it comes after anything that a node says.
machine:
  logging:
    destinations:
      - endpoint: tcp://logs.example.com:5170
        format: json_lines
