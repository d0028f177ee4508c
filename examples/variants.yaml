formatter: chat_template
experiment: cheer
best_of: 1
variants:
  - {model_name: cheerful, temperature: 0.7}
  - {model_name: wild, temperature: 1.5}
