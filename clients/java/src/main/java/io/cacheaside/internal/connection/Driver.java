package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Executor;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/**
 * Lettuce or Jedis. A driver opens its own connections with the settings of the application's
 * factory, so that the cache has its own time-out and never takes the application's connections.
 * Blocked reads get connections apart from the rest: behind one, a write-back would deadlock.
 */
public interface Driver {
  Duration LONGEST_BLOCK = Duration.ofSeconds(30);
  Duration BLOCK_TIMEOUT = LONGEST_BLOCK.plusSeconds(5);

  static Driver of(
      RedisConnectionFactory factory, Duration timeout, int maxWaiting, Executor threads) {
    if (factory instanceof LettuceConnectionFactory lettuce) {
      return new LettuceDriver(lettuce, timeout, threads);
    }
    if (factory instanceof JedisConnectionFactory jedis) {
      return new JedisDriver(jedis, timeout, maxWaiting, threads);
    }
    throw new IllegalArgumentException(
        "cacheaside needs a LettuceConnectionFactory or a JedisConnectionFactory, not " + factory);
  }

  boolean isCluster();

  /** Waits for the first connection, whose class loading alone can outlast the time-out. */
  void warmUp(Deadline deadline);

  /** Sends the commands in order, and gives up after the time-out. */
  List<Reply> send(List<Command> commands);

  /** Sends a read with BLOCK on a connection that nothing else is using. */
  Reply block(Command command);

  /** Closes the connections. The next command opens new ones. */
  void disconnect();
}
