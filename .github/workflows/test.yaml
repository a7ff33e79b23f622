name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  elasticsearch:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        version: ["8.19.16", "9.5.1"]
    services:
      elasticsearch:
        image: elasticsearch:${{ matrix.version }}
        env:
          discovery.type: single-node
          xpack.security.enabled: "false"
          http.cors.enabled: "true"
          http.cors.allow-origin: /http:..127.0.0.1:[0-9]+/
          ES_JAVA_OPTS: -Xms1g -Xmx1g
        ports:
          - 127.0.0.1:9200:9200
        options: >-
          --health-cmd "curl -sf http://127.0.0.1:9200/_cluster/health"
          --health-interval 5s
          --health-retries 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test
        env:
          ESRERANK_TEST_URL: http://127.0.0.1:9200

  image:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: docker compose -f docker/compose.yaml up --build --detach
      - name: Search through the proxy
        run: >-
          curl --include --fail --retry 30 --retry-delay 2 --retry-all-errors
          'http://127.0.0.1:8000/faq/_search?q=refund' | grep 'X-Esrerank: reranked'
      - if: failure()
        run: docker compose -f docker/compose.yaml logs
      - run: docker build -f docker/Dockerfile --build-arg 'EXTRAS=[gpu]' .
