package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Reply;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import redis.clients.jedis.DefaultJedisSocketFactory;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.exceptions.JedisConnectionException;
import redis.clients.jedis.exceptions.JedisDataException;
import redis.clients.jedis.util.IOUtils;

/**
 * A Jedis connection. One thread at a time writes all that is queued and reads its replies. Its
 * reads and writes have no time-out: closing the socket ends them.
 */
final class JedisSocket implements Socket {
  private final HostAndPort server;
  private final JedisClientConfig config;
  private final Driver driver;
  private final Executor threads;
  private final CompletableFuture<Throwable> lost = new CompletableFuture<>();
  private List<Pipeline> queued = new ArrayList<>();
  private boolean busy;
  private boolean used;
  private redis.clients.jedis.Connection connection;
  private volatile java.net.Socket tcp;
  private volatile boolean closed;

  JedisSocket(HostAndPort server, JedisClientConfig config, Driver driver, Executor threads) {
    this.server = server;
    this.config = config;
    this.driver = driver;
    this.threads = threads;
    connect();
  }

  /** Keeps hold of the TCP socket, because Jedis's own close flushes first, which can block. */
  private void connect() {
    var once =
        new DefaultJedisSocketFactory(server, config) {
          private boolean made;

          @Override
          public java.net.Socket createSocket() {
            // Jedis would reopen a closed socket without logging in or selecting the database.
            if (!made) {
              made = true;
              tcp = super.createSocket();
              if (!closed) {
                return tcp;
              }
              IOUtils.closeQuietly(tcp);
            }
            throw new JedisConnectionException("The connection is closed");
          }
        };
    connection = new redis.clients.jedis.Connection(once, config);
    connection.setSoTimeout(0);
  }

  @Override
  public void write(Pipeline pipeline, boolean mayBlock) {
    synchronized (this) {
      queued.add(pipeline);
      if (busy) {
        return;
      }
      busy = true;
    }
    if (mayBlock) {
      drain();
    } else {
      threads.execute(this::drain);
    }
  }

  private void drain() {
    try {
      for (List<Pipeline> next = take(); next != null; next = take()) {
        exchange(next);
      }
    } catch (RuntimeException e) {
      lost.complete(e);
    }
  }

  private synchronized List<Pipeline> take() {
    busy = !queued.isEmpty();
    if (!busy) {
      return null;
    }
    List<Pipeline> all = queued;
    queued = new ArrayList<>();
    return all;
  }

  private void exchange(List<Pipeline> pipelines) {
    Reply first;
    try {
      first = sendAndReadFirst(pipelines);
    } catch (JedisConnectionException e) {
      if (closed || !used || !areRepeatable(pipelines)) {
        throw e;
      }
      // Only using an idle socket shows that the server has closed it, which is no outage.
      IOUtils.closeQuietly(tcp);
      connect();
      first = sendAndReadFirst(pipelines);
    }
    used = true;
    for (Pipeline pipeline : pipelines) {
      for (int i = 0; i < pipeline.requests.size(); i++) {
        pipeline.answer(i, first != null ? first : read(pipeline.requests.get(i)));
        first = null;
      }
    }
  }

  private static boolean areRepeatable(List<Pipeline> pipelines) {
    return pipelines.stream()
        .flatMap(pipeline -> pipeline.requests.stream())
        .allMatch(WireCommand::isRepeatable);
  }

  private Reply sendAndReadFirst(List<Pipeline> pipelines) {
    for (Pipeline pipeline : pipelines) {
      for (WireCommand request : pipeline.requests) {
        connection.sendCommand(request::name, request.args());
      }
    }
    return read(pipelines.get(0).requests.get(0));
  }

  private Reply read(WireCommand request) {
    try {
      return driver.flatten(request, connection.getOne());
    } catch (JedisDataException e) {
      return Reply.failed(driver.translate(e));
    }
  }

  @Override
  public CompletableFuture<Throwable> lost() {
    return lost;
  }

  @Override
  public void close() {
    closed = true;
    IOUtils.closeQuietly(tcp);
  }
}
