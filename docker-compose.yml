name: bayesd

x-bayesd: &bayesd
  build: .
  init: true
  restart: unless-stopped
  environment: &environment
    BAYESD_REDIS_URL: redis://redis:6379/0
    BAYESD_DATA_DIR: /data
  volumes:
    - store:/data
  depends_on:
    redis:
      condition: service_healthy

services:
  api:
    <<: *bayesd
    command: [bayesd, serve, --workers, "0"]
    environment:
      <<: *environment
      BAYESD_API_KEYS: ${BAYESD_API_KEYS:-}
      BAYESD_ALLOWED_HOSTS: api,${BAYESD_ALLOWED_HOSTS:-}
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://api:8000/healthz')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *bayesd
    command: [bayesd-worker]
    healthcheck:
      # Workers announce themselves in Redis, and the API reports it.
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://api:8000/readyz')"]
      interval: 10s
      start_period: 2m

  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --appendfsync, "no", --port, "6379"]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s

volumes:
  store:
  redis:
