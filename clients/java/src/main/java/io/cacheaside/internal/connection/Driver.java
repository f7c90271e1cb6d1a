package io.cacheaside.internal.connection;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/**
 * Lettuce, Jedis or Redisson, used only to open sockets with the settings of the application's
 * factory. So the cache has its own time-out, and never takes the application's connections.
 *
 * <p>Their own Sentinel and cluster clients were turned down: with default settings they stay on a
 * silent primary, retry beyond our time-out, or let one dead node hold up the rest.
 */
interface Driver {
  /** A driver's own limit on a handshake. It only tidies up: callers give up by their time-out. */
  Duration HANDSHAKE = Duration.ofSeconds(30);

  static Driver of(RedisConnectionFactory factory, Duration timeout) {
    if (AopProxyUtils.getSingletonTarget(factory) instanceof RedisConnectionFactory target) {
      return of(target, timeout);
    }
    if (factory instanceof LettuceConnectionFactory lettuce) {
      return new LettuceDriver(lettuce);
    }
    if (factory instanceof JedisConnectionFactory jedis) {
      return new JedisDriver(jedis, timeout);
    }
    // By name, because Redisson has a different jar for each version of Spring Data.
    for (Class<?> type = factory.getClass(); type != null; type = type.getSuperclass()) {
      if ("org.redisson.spring.data.connection.RedissonConnectionFactory".equals(type.getName())) {
        return new RedissonDriver(factory);
      }
    }
    throw new IllegalArgumentException(
        "cacheaside needs the connection factory of Lettuce, Jedis or Redisson, not a "
            + factory.getClass().getName());
  }

  /** How to find the primaries that the factory stands for. */
  Discovery discovery();

  /** Never blocks. If the server refuses the handshake, the future fails with its error. */
  CompletableFuture<Socket> connect(Address address);

  /**
   * The same for a watcher. Its polls must not queue behind a large batch on an I/O thread, nor
   * fill the application's traces.
   */
  default CompletableFuture<Socket> connectWatcher(Address address) {
    return connect(address);
  }

  /** The server's error reply in this exception, from its first word on, or null if it has none. */
  String errorReply(Throwable error);

  /** How many callers of one node may do their own I/O, if the driver's sockets block. */
  default int callerSockets() {
    return 0;
  }

  /** Ends the driver's threads. */
  void close();

  default CacheasideException translate(Throwable error) {
    if (error instanceof CompletionException && error.getCause() != null) {
      return translate(error.getCause());
    }
    if (error instanceof CacheasideException ours) {
      return ours;
    }
    String reply = errorReply(NestedExceptionUtils.getMostSpecificCause(error));
    return reply == null ? Outage.silence(error) : Outage.ofReply(reply, error);
  }

  /** A reply that the driver has decoded into nested lists. */
  default Reply flatten(WireCommand request, Object decoded) {
    List<Object> fields = new ArrayList<>(Answer.FIELDS);
    flatten(decoded, request.isWatchers(), fields);
    return Reply.of(fields);
  }

  private void flatten(Object decoded, boolean withLengths, List<Object> fields) {
    if (decoded instanceof List<?> parts) {
      if (withLengths) {
        fields.add(parts.size());
      }
      parts.forEach(part -> flatten(part, withLengths, fields));
    } else if (decoded instanceof Map.Entry<?, ?> pair) {
      flatten(pair.getKey(), withLengths, fields);
      flatten(pair.getValue(), withLengths, fields);
    } else if (decoded instanceof String status) {
      fields.add(status.getBytes(UTF_8));
    } else {
      fields.add(decoded instanceof Throwable error ? translate(error) : decoded);
    }
  }
}
