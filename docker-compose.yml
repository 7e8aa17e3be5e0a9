# CPU:  docker compose up --scale worker=2
# GPU:  docker compose --profile gpu up --scale triton=0 --scale worker=2
# Live: REELCAP_WATCH_SOURCES="door=rtsp://... yard=rtsp://..." docker compose --profile watch up
# Workers see the folder $MEDIA (default: ./samples) as /media.

x-triton: &triton
  image: reelcap-triton
  build: { context: ., target: triton }
  command: [serve, --host, 0.0.0.0]
  init: true
  shm_size: 1gb # the Python backend does not fit in Docker's 64 MB
  restart: unless-stopped

services:
  kafka:
    image: apache/kafka:4.3.2
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,CONTROLLER://:9093,INSIDE://:19092
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1

  redis:
    image: redis:7
    # Only cache entries expire, so only they are evicted; outside tags stay.
    command: [redis-server, --maxmemory, 1gb, --maxmemory-policy, volatile-lru]
    restart: unless-stopped
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - redis:/data

  triton: *triton

  triton-gpu:
    <<: *triton
    image: reelcap-triton-gpu
    build: { context: ., target: triton-gpu }
    command: [serve, --host, 0.0.0.0, --device, cuda]
    profiles: [gpu]
    networks:
      default:
        aliases: [triton]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

  worker:
    image: reelcap-worker
    build: { context: ., target: worker }
    command: [worker]
    init: true
    restart: unless-stopped
    stop_grace_period: 30s # longer than the drain
    depends_on: [kafka, redis]
    volumes:
      - ${MEDIA:-./samples}:/media:ro
      - spool:/spool:ro
    environment:
      REELCAP_KAFKA_BOOTSTRAP: kafka:19092
      REELCAP_TRITON_URL: triton:8001
      REELCAP_REDIS_URL: redis://redis:6379
      REELCAP_MEDIA_ROOTS: /media,/spool

  watch:
    image: reelcap-watch
    build: { context: ., target: watch }
    profiles: [watch]
    command: [watch, --spool, /spool]
    init: true
    restart: unless-stopped
    stop_grace_period: 30s # longer than the drain
    depends_on: [kafka]
    volumes:
      - spool:/spool
    environment:
      REELCAP_KAFKA_BOOTSTRAP: kafka:19092
      REELCAP_WATCH_SOURCES: ${REELCAP_WATCH_SOURCES:-}

volumes:
  kafka:
  redis:
  spool:
