name: bayesd

x-bayesd: &bayesd
  build: .
  init: true
  restart: unless-stopped
  environment:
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
    # The port is published on loopback only. Set BAYESD_API_KEYS before publishing it further.
    command: [bayesd, serve, --workers, "0", --allow-open-access]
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
    command: [redis-server, --appendonly, "yes", --port, "6379"]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s

volumes:
  store:
  redis:
