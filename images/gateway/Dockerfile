# The gateway's image. It faces the apps, so it holds neither Airflow nor torch. Build it from the repository's root:
#   docker build --file images/gateway/Dockerfile --tag tiltyard-gateway .
ARG BASE_IMAGE=docker.io/library/python:3.11-slim
FROM ${BASE_IMAGE}

COPY images/gateway/requirements.txt /opt/requirements.txt
# Behind a proxy with its own certificate authority, add: --secret id=ca,src=BUNDLE
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi \
    && python -m pip install --no-cache-dir --disable-pip-version-check --requirement /opt/requirements.txt

ENV PYTHONPATH=/opt/tiltyard PYTHONUNBUFFERED=1 TILTYARD_HOME=/tmp

COPY include/tiltyard /opt/tiltyard/tiltyard
RUN python -m compileall -q /opt/tiltyard && chmod -R a+rX /opt/tiltyard

USER 10001:10001
CMD ["python", "-m", "tiltyard.gateway", "--host", "0.0.0.0"]
