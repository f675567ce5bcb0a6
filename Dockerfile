FROM python:3.11-slim

# With Redis inside, the image also runs alone. docker-compose.yml uses a separate one. The fonts are for plots.
RUN apt-get update \
    && apt-get install -y --no-install-recommends redis-server fonts-noto-core fonts-noto-cjk \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 bayesd \
    && install -d -m 700 -o bayesd -g bayesd /data

COPY requirements-s3.txt /src/
RUN pip install --no-cache-dir --requirement /src/requirements-s3.txt
COPY . /src
RUN pip install --no-cache-dir --no-deps /src

USER bayesd
WORKDIR /data
ENV BAYESD_HOST=0.0.0.0 BAYESD_DATA_DIR=/data NUMBA_CACHE_DIR=/home/bayesd/numba-cache
RUN python -c "from bayesd.entry_points.warm import warm_up; warm_up()"

VOLUME /data
EXPOSE 8000
CMD ["bayesd", "serve"]
