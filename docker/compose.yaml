# FAQ_FOLDER=/srv/faq FAQ_FILE=faq.csv docker compose -f docker/compose.yaml up
name: esrerank

x-esrerank: &esrerank
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    ESRERANK_URL: http://elasticsearch:9200
    ESRERANK_INDEX: faq
    FAQ: /faq/${FAQ_FILE:-faq.csv}
    SUCCESS_FILE: /tmp/last-run-succeeded
    EVERY: ${EVERY:-3600}
  depends_on:
    elasticsearch:
      condition: service_healthy
  init: true
  restart: unless-stopped
  cap_drop: [ALL]

services:
  # It has no authentication, so it publishes no port: only the two services below reach it.
  elasticsearch:
    image: elasticsearch:9.5.1
    environment:
      discovery.type: single-node
      xpack.security.enabled: "false"
      http.cors.enabled: "true"
      http.cors.allow-origin: ${UI_ORIGIN:-http://127.0.0.1:8080}
      ES_JAVA_OPTS: -Xms1g -Xmx1g
    volumes:
      - indices:/usr/share/elasticsearch/data
    healthcheck:
      test: [CMD, curl, -sf, "http://127.0.0.1:9200/_cluster/health?wait_for_status=yellow"]
      interval: 5s
      retries: 60
    restart: unless-stopped

  proxy:
    <<: *esrerank
    command: [serve, --workers, "2", --no-check] # it may start before the first index run ends
    ports:
      - 127.0.0.1:8000:8000

  indexer:
    <<: *esrerank
    entrypoint:
      - sh
      - -c
      - |
        while :; do
          if esrerank index "$$FAQ"; then touch "$$SUCCESS_FILE"; sleep "$$EVERY"; else rm -f "$$SUCCESS_FILE"; sleep 60; fi
        done
    volumes:
      # The directory, since a mounted file would not follow an export that replaces it.
      - ${FAQ_FOLDER:-../esrerank/sample}:/faq:ro
    healthcheck:
      test: [CMD, sh, -c, 'test -e "$$SUCCESS_FILE" && esrerank status']
      interval: 5m
      start_period: 1m

volumes:
  indices:
