package io.cacheaside.internal.connection;

import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Executor;
import org.aopalliance.intercept.MethodInterceptor;
import org.apache.commons.pool2.impl.GenericObjectPoolConfig;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisPipelineException;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import redis.clients.jedis.JedisPoolConfig;
import redis.clients.jedis.UnifiedJedis;
import redis.clients.jedis.exceptions.JedisDataException;

/** Two pools: one for prompt commands, as large as the application's, and one for blocked reads. */
final class JedisDriver implements Driver {
  private final JedisConnectionFactory model;
  private final Duration timeout;
  private final Connector<JedisConnectionFactory> prompt;
  private final Connector<JedisConnectionFactory> blocking;

  JedisDriver(JedisConnectionFactory model, Duration timeout, int maxWaiting, Executor threads) {
    this.model = model;
    this.timeout = timeout;
    int size =
        model
            .getClientConfiguration()
            .getPoolConfig()
            .map(pool -> pool.getMaxTotal())
            .orElse(GenericObjectPoolConfig.DEFAULT_MAX_TOTAL);
    prompt = pool(size, timeout, threads);
    blocking = pool(maxWaiting, BLOCK_TIMEOUT, threads);
  }

  private Connector<JedisConnectionFactory> pool(int size, Duration readTimeout, Executor threads) {
    return new Connector<>(
        () -> start(settings(size, readTimeout)),
        factory -> true,
        JedisConnectionFactory::destroy,
        threads);
  }

  /** A proxy, not a copy, so that settings from later versions of Spring carry over too. */
  private JedisClientConfiguration settings(int size, Duration readTimeout) {
    JedisPoolConfig pool = new JedisPoolConfig();
    pool.setMaxTotal(size);
    // Closing a spare connection would end the leases that are bound to it.
    pool.setMaxIdle(size);
    pool.setMinEvictableIdleDuration(Duration.ofMillis(-1));
    pool.setMaxWait(timeout);
    pool.setJmxEnabled(false);
    MethodInterceptor overrides =
        call ->
            switch (call.getMethod().getName()) {
              case "isUsePooling" -> true;
              case "getPoolConfig" -> Optional.of(pool);
              case "getConnectTimeout" -> timeout;
              case "getReadTimeout" -> readTimeout;
              default -> call.proceed();
            };
    ProxyFactory proxy = new ProxyFactory(model.getClientConfiguration());
    proxy.addAdvice(overrides);
    return (JedisClientConfiguration)
        proxy.getProxy(JedisClientConfiguration.class.getClassLoader());
  }

  private JedisConnectionFactory start(JedisClientConfiguration settings) {
    JedisConnectionFactory factory;
    if (model.isRedisClusterAware()) {
      factory = new JedisConnectionFactory(model.getClusterConfiguration(), settings);
    } else if (model.isRedisSentinelAware()) {
      factory = new JedisConnectionFactory(model.getSentinelConfiguration(), settings);
    } else {
      factory = new JedisConnectionFactory(model.getStandaloneConfiguration(), settings);
    }
    factory.afterPropertiesSet();
    return factory;
  }

  @Override
  public boolean isCluster() {
    return model.isRedisClusterAware();
  }

  @Override
  public void warmUp(Deadline deadline) {
    prompt.get(deadline);
  }

  @Override
  public List<Reply> send(List<Command> commands) {
    return send(prompt, timeout, commands);
  }

  private List<Reply> send(
      Connector<JedisConnectionFactory> pool, Duration limit, List<Command> commands) {
    try (RedisConnection connection = pool.get(Deadline.in(limit)).getConnection()) {
      if (isCluster()) {
        return oneByOne((UnifiedJedis) connection.getNativeConnection(), commands);
      }
      if (commands.size() == 1) {
        return List.of(toReply(execute(connection, commands.get(0))));
      }
      return pipeline(connection, commands);
    } catch (RuntimeException e) {
      return Collections.nCopies(commands.size(), failed(e));
    }
  }

  @Override
  public Reply block(Command command) {
    return send(blocking, BLOCK_TIMEOUT, List.of(command)).get(0);
  }

  private static Object execute(RedisConnection connection, Command command) {
    return connection.execute(command.verb().text, command.args());
  }

  private static List<Reply> pipeline(RedisConnection connection, List<Command> commands) {
    connection.openPipeline();
    commands.forEach(command -> execute(connection, command));
    List<Object> results;
    try {
      results = connection.closePipeline();
    } catch (RedisPipelineException e) {
      results = e.getPipelineResult();
      if (results.size() != commands.size()) {
        throw e;
      }
    }
    return results.stream().map(JedisDriver::toReply).toList();
  }

  /** Jedis's cluster pipeline does not follow redirections. */
  private static List<Reply> oneByOne(UnifiedJedis cluster, List<Command> commands) {
    List<Reply> replies = new ArrayList<>(commands.size());
    Reply last = null;
    for (Command command : commands) {
      // After a silence the rest fail with it, rather than each waiting out the time-out.
      if (last == null || !last.isSilence()) {
        try {
          byte[] key = command.args()[command.routingIndex()];
          last = toReply(cluster.sendCommand(key, () -> command.verb().bytes, command.args()));
        } catch (RuntimeException e) {
          last = failed(e);
        }
      }
      replies.add(last);
    }
    return replies;
  }

  private static Reply toReply(Object raw) {
    if (raw instanceof Exception e) {
      return failed(e);
    }
    List<Object> fields = new ArrayList<>(Answer.FIELDS);
    flatten(raw, fields);
    return Reply.of(fields);
  }

  private static void flatten(Object raw, List<Object> fields) {
    if (raw instanceof List<?> parts) {
      parts.forEach(part -> flatten(part, fields));
    } else {
      fields.add(raw instanceof Exception e ? Outage.ofReply(e) : raw);
    }
  }

  private static Reply failed(Exception e) {
    Throwable root = NestedExceptionUtils.getMostSpecificCause(e);
    return Reply.failed(
        root instanceof JedisDataException ? Outage.ofReply(root) : Outage.silence(e));
  }

  @Override
  public void disconnect() {
    prompt.disconnect();
    blocking.disconnect();
  }
}
