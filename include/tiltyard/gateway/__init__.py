"""The data plane: one OpenAI address in front of every live model. It needs neither Airflow nor the write lock."""
