name: bayesd

x-bayesd: &bayesd
  build: .
  init: true
  restart: unless-stopped
  environment: &environment
    BAYESD_REDIS_URL: redis://redis:6379/0
    BAYESD_DATA_DIR: /data
    # These have no value here, so they take that of your shell or of .env, if any.
    BAYESD_MAX_ANSWER_SECONDS:
    BAYESD_MAX_ARRAY_ELEMENTS:
    BAYESD_MAX_BACKLOG_SECONDS:
    BAYESD_MAX_BATCH_REQUESTS:
    BAYESD_MAX_BATCH_SECONDS:
    BAYESD_MAX_BODY_BYTES:
    BAYESD_MAX_CHECK_SECONDS:
    BAYESD_MAX_DATASETS:
    BAYESD_MAX_DATASET_BYTES:
    BAYESD_MAX_DATASET_CELLS:
    BAYESD_MAX_DATASET_CHARACTERS:
    BAYESD_MAX_DATASET_COLUMNS:
    BAYESD_MAX_DISCRETE_UNKNOWNS:
    BAYESD_MAX_EXPORT_SECONDS:
    BAYESD_MAX_FIT_PARAMETERS:
    BAYESD_MAX_GP_ROWS:
    BAYESD_MAX_GRAPH_NODES:
    BAYESD_MAX_JSON_DEPTH:
    BAYESD_MAX_KEEP_SECONDS:
    BAYESD_MAX_LEFT_OUT_ROWS:
    BAYESD_MAX_MODEL_CHARACTERS:
    BAYESD_MAX_MODEL_VERSIONS:
    BAYESD_MAX_NESTING:
    BAYESD_MAX_OPERATIONS:
    BAYESD_MAX_PARAMETERS:
    BAYESD_MAX_POPULATION_PARAMETERS:
    BAYESD_MAX_PREDICTED_VALUES:
    BAYESD_MAX_PUBLISHED_BYTES:
    BAYESD_MAX_PUBLISHED_MODELS:
    BAYESD_MAX_QUESTION_SECONDS:
    BAYESD_MAX_QUEUED_JOBS:
    BAYESD_MAX_REQUESTS_PER_SECOND:
    BAYESD_MAX_RESULT_CELLS:
    BAYESD_MAX_RUN_SECONDS:
    BAYESD_MAX_STORED_VALUES:
    BAYESD_MAX_STORE_WAIT_SECONDS:
    BAYESD_MAX_SUMMED_TERMS:
    BAYESD_MAX_TOTAL_ELEMENTS:
    BAYESD_RETENTION_SECONDS:
    BAYESD_MAX_UNPACKED_BYTES:
    BAYESD_MAX_UPLOAD_SECONDS:
    BAYESD_MAX_WAIT_SECONDS:
    BAYESD_MAX_WORKER_MEMORY_MB:
    BAYESD_PLUGINS:
    BAYESD_CALLBACK_HOSTS:
    BAYESD_CALLBACK_SECRET:
    BAYESD_CHECKPOINT_SECONDS:
    BAYESD_THREADS:
    BAYESD_CALCULATORS:
    BAYESD_ENGINE:
    BAYESD_LOG_FORMAT:
  volumes:
    - store:/data
  networks: [default, private]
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
      # Without keys, the API starts only if this is a loopback address.
      BAYESD_PUBLISHED_HOST: &published_host ${BAYESD_PUBLISHED_HOST:-127.0.0.1}
      BAYESD_ROOT_PATH:
      BAYESD_ALLOWED_HOSTS: api,${BAYESD_ALLOWED_HOSTS:-}
    ports:
      - host_ip: *published_host
        published: "${BAYESD_PUBLISHED_PORT:-8000}"
        target: 8000
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://api:8000/healthz', trust_env=False).raise_for_status()"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *bayesd
    command: [bayesd-worker]
    healthcheck:
      # Workers announce themselves in Redis, and the API reports it.
      test: [CMD, python, -c, "import httpx; httpx.get('http://api:8000/readyz', trust_env=False).raise_for_status()"]
      interval: 10s
      start_period: 2m

  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --port, "6379"]
    networks: [private]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s

networks:
  private:
    internal: true

volumes:
  store:
  redis:
