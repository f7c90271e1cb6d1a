package io.cacheaside.internal.connection;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.commons.pool2.impl.GenericObjectPoolConfig;
import org.springframework.data.redis.connection.RedisConfiguration.WithAuthentication;
import org.springframework.data.redis.connection.RedisPassword;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.util.StringUtils;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.exceptions.JedisDataException;

/** Jedis with the application's settings. A socket takes a thread only while it awaits a reply. */
final class JedisDriver implements Driver {
  private final JedisConnectionFactory factory;
  private final Duration timeout;
  private final Discovery discovery;
  private final WithAuthentication login;
  private final int callerSockets;
  private final ExecutorService threads = Executors.newCachedThreadPool(IoThreads.named("jedis"));

  JedisDriver(JedisConnectionFactory factory, Duration timeout) {
    this.factory = factory;
    this.timeout = timeout;
    if (factory.isRedisClusterAware()) {
      login = factory.getClusterConfiguration();
      discovery =
          new ClusterDiscovery(Address.of(factory.getClusterConfiguration().getClusterNodes()));
    } else if (factory.isRedisSentinelAware()) {
      login = factory.getSentinelConfiguration();
      discovery = SentinelDiscovery.of(factory.getSentinelConfiguration());
    } else {
      login = factory.getStandaloneConfiguration();
      discovery = new Discovery.Standalone(new Address(factory.getHostName(), factory.getPort()));
    }
    var pool = factory.getPoolConfig();
    int size = pool == null ? GenericObjectPoolConfig.DEFAULT_MAX_TOTAL : pool.getMaxTotal();
    callerSockets = size < 0 ? Integer.MAX_VALUE : size;
  }

  @Override
  public Discovery discovery() {
    return discovery;
  }

  @Override
  public int callerSockets() {
    return callerSockets;
  }

  @Override
  public CompletableFuture<Socket> connect(Address address) {
    HostAndPort server = new HostAndPort(address.host(), address.port());
    return CompletableFuture.supplyAsync(
        () -> new JedisSocket(server, config(address), this, threads), threads);
  }

  private JedisClientConfig config(Address address) {
    JedisClientConfiguration settings = factory.getClientConfiguration();
    DefaultJedisClientConfig.Builder config = DefaultJedisClientConfig.builder();
    RedisSentinelConfiguration sentinels = factory.getSentinelConfiguration();
    if (sentinels != null && discovery.seeds().contains(address)) {
      authenticate(config, sentinels.getSentinelUsername(), sentinels.getSentinelPassword());
    } else {
      authenticate(config, login.getUsername(), login.getPassword());
      config.database(factory.getDatabase());
    }
    settings.getClientName().ifPresent(config::clientName);
    if (settings.isUseSsl()) {
      config.ssl(true);
      settings.getSslSocketFactory().ifPresent(config::sslSocketFactory);
      settings.getSslParameters().ifPresent(config::sslParameters);
      settings.getHostnameVerifier().ifPresent(config::hostnameVerifier);
    }
    settings.getCustomizer().ifPresent(customizer -> customizer.customize(config));
    // A handshake with a frozen server holds a thread, so it does not get long.
    return config
        .connectionTimeoutMillis(Math.toIntExact(timeout.toMillis()))
        .socketTimeoutMillis(Math.toIntExact(timeout.multipliedBy(3).toMillis()))
        .build();
  }

  private static void authenticate(
      DefaultJedisClientConfig.Builder config, String user, RedisPassword password) {
    if (StringUtils.hasText(user)) {
      config.user(user);
    }
    password.map(String::new).ifPresent(config::password);
  }

  @Override
  public String errorReply(Throwable error) {
    return error instanceof JedisDataException ? error.getMessage() : null;
  }

  @Override
  public void close() {
    threads.shutdown();
  }
}
