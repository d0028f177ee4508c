experiment: cheer
variants:
  - {model_name: cheerful, temperature: 0.7}
  - {model_name: wild, temperature: 1.5}
