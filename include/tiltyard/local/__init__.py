"""The platform on one machine: Airflow's home, its launcher and its supervisor."""
