# From the repository's root:
#   docker build -f docker/Dockerfile -t esrerank .
#   docker build -f docker/Dockerfile -t esrerank:gpu --build-arg EXTRAS='[gpu]' .

FROM python:3.12-slim AS build
ARG EXTRAS=""
WORKDIR /source
COPY . .
# py-rattler is a quarter of the size, and only installs the local engine.
RUN python -m venv /opt/esrerank \
    && /opt/esrerank/bin/pip install --no-cache-dir ".${EXTRAS}" \
    && /opt/esrerank/bin/pip uninstall --yes py-rattler pip

FROM python:3.12-slim
COPY --from=build /opt/esrerank /opt/esrerank
# Every address of the container: what is reachable from outside is up to the published ports.
ENV PATH=/opt/esrerank/bin:$PATH \
    ESRERANK_BIND=0.0.0.0:8000 \
    CUPY_CACHE_DIR=/tmp/cupy
USER 65534:65534
EXPOSE 8000
HEALTHCHECK --interval=15s --start-period=30s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['ESRERANK_BIND'].rsplit(':')[-1]), timeout=15); c.request('GET', '/_esrerank/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["esrerank"]
CMD ["serve"]
