package io.cacheaside.internal.connection;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisURI;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.event.DefaultEventPublisherOptions;
import io.lettuce.core.metrics.CommandLatencyRecorder;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.DefaultEventLoopGroupProvider;
import io.lettuce.core.resource.ThreadFactoryProvider;
import io.lettuce.core.tracing.Tracing;
import io.netty.util.HashedWheelTimer;
import io.netty.util.Timer;
import io.netty.util.concurrent.DefaultEventExecutor;
import io.netty.util.concurrent.DefaultThreadFactory;
import io.netty.util.concurrent.EventExecutor;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration.WithAuthentication;
import org.springframework.data.redis.connection.RedisPassword;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.RedisSocketConfiguration;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.Assert;
import org.springframework.util.StringUtils;

/** A Lettuce client with the application's settings, on event loops of its own. */
final class LettuceDriver implements Driver {
  private final LettuceConnectionFactory factory;
  private final RedisConfiguration servers;
  private final Discovery discovery;
  private final EventExecutor connector;
  private final Timer timer = new HashedWheelTimer(IoThreads.named("lettuce-timer"));
  private final RedisClient client;
  private final RedisClient unobserved;
  private final Set<CompletableFuture<?>> closing = ConcurrentHashMap.newKeySet();

  LettuceDriver(LettuceConnectionFactory factory) {
    this.factory = factory;
    // The factory has no getter for a static master and replicas.
    servers =
        (RedisConfiguration) new DirectFieldAccessor(factory).getPropertyValue("configuration");
    discovery = findServers();
    AbstractRedisClient model = factory.getRequiredNativeClient();
    connector = new DefaultEventExecutor(IoThreads.named("connect"));
    client =
        copy(model, model.getResources().tracing(), model.getResources().commandLatencyRecorder());
    unobserved = copy(model, Tracing.disabled(), CommandLatencyRecorder.disabled());
  }

  /** Its event loop starts with its first connection. */
  private RedisClient copy(
      AbstractRedisClient model, Tracing tracing, CommandLatencyRecorder latencies) {
    ClientResources theirs = model.getResources();
    ThreadFactoryProvider threads = name -> new DefaultThreadFactory(IoThreads.PREFIX + name, true);
    RedisClient copy =
        RedisClient.create(
            ClientResources.builder()
                .eventLoopGroupProvider(new DefaultEventLoopGroupProvider(1, threads))
                .eventExecutorGroup(connector)
                .timer(timer)
                .tracing(tracing)
                .addressResolverGroup(theirs.addressResolverGroup())
                .socketAddressResolver(theirs.socketAddressResolver())
                .nettyCustomizer(theirs.nettyCustomizer())
                .commandLatencyRecorder(latencies)
                .commandLatencyPublisherOptions(DefaultEventPublisherOptions.disabled())
                .build());
    // Left to itself, Lettuce would queue commands and reconnect ever more slowly.
    copy.setOptions(
        model
            .getOptions()
            .mutate()
            .autoReconnect(false)
            .disconnectedBehavior(ClientOptions.DisconnectedBehavior.REJECT_COMMANDS)
            .requestQueueSize(Integer.MAX_VALUE)
            .timeoutOptions(TimeoutOptions.builder().timeoutCommands(false).build())
            .build());
    return copy;
  }

  private Discovery findServers() {
    if (servers instanceof RedisStaticMasterReplicaConfiguration all) {
      return RoleDiscovery.among(
          all.getNodes().stream()
              .map(one -> new Address(one.getHostName(), one.getPort()))
              .toList());
    }
    if (servers instanceof RedisSentinelConfiguration sentinels) {
      return SentinelDiscovery.of(sentinels);
    }
    if (servers instanceof RedisClusterConfiguration cluster) {
      return new ClusterDiscovery(Address.of(cluster.getClusterNodes()));
    }
    if (servers instanceof RedisSocketConfiguration unix) {
      return new Discovery.Standalone(new Address(unix.getSocket(), 0));
    }
    Assert.isInstanceOf(
        RedisStandaloneConfiguration.class, servers, "cacheaside cannot use this configuration");
    Address address = new Address(factory.getHostName(), factory.getPort());
    // With readFrom, Lettuce takes the address for any one of a primary and its replicas.
    return factory.getClientConfiguration().getReadFrom().isPresent()
        ? RoleDiscovery.from(address)
        : new Discovery.Standalone(address);
  }

  @Override
  public Discovery discovery() {
    return discovery;
  }

  @Override
  public CompletableFuture<Socket> connect(Address address) {
    return connect(isSentinel(address) ? unobserved : client, address);
  }

  @Override
  public CompletableFuture<Socket> connectWatcher(Address address) {
    return connect(unobserved, address);
  }

  /** On another thread, because the application's resolver or credentials may block. */
  private CompletableFuture<Socket> connect(RedisClient chosen, Address address) {
    return CompletableFuture.completedFuture(address)
        .thenComposeAsync(to -> chosen.connectAsync(ByteArrayCodec.INSTANCE, uri(to)), connector)
        .thenApply(connection -> new LettuceSocket(connection, this));
  }

  private boolean isSentinel(Address address) {
    return factory.isRedisSentinelAware() && discovery.seeds().contains(address);
  }

  private RedisURI uri(Address address) {
    LettuceClientConfiguration settings = factory.getClientConfiguration();
    RedisURI.Builder uri =
        address.port() == 0
            ? RedisURI.Builder.socket(address.host())
            : RedisURI.Builder.redis(address.host(), address.port())
                .withSsl(settings.isUseSsl())
                .withVerifyPeer(settings.getVerifyMode())
                .withStartTls(settings.isStartTls());
    settings.getClientName().ifPresent(uri::withClientName);
    var credentials = settings.getRedisCredentialsProviderFactory();
    if (isSentinel(address)) {
      var config = (RedisSentinelConfiguration) servers;
      authenticate(uri, config.getSentinelUsername(), config.getSentinelPassword());
      credentials
          .map(it -> it.createSentinelCredentialsProvider(config))
          .ifPresent(uri::withAuthentication);
    } else {
      WithAuthentication login = (WithAuthentication) servers;
      authenticate(uri, login.getUsername(), login.getPassword());
      credentials
          .map(it -> it.createCredentialsProvider(servers))
          .ifPresent(uri::withAuthentication);
      uri.withDatabase(factory.getDatabase());
    }
    return uri.withTimeout(HANDSHAKE).build();
  }

  private static void authenticate(RedisURI.Builder uri, String user, RedisPassword password) {
    if (StringUtils.hasText(user)) {
      uri.withAuthentication(user, password.toOptional().orElse(new char[0]));
    } else {
      password.toOptional().ifPresent(uri::withPassword);
    }
  }

  @Override
  public String errorReply(Throwable error) {
    return error instanceof RedisCommandExecutionException ? error.getMessage() : null;
  }

  /** Lettuce warns if it shuts down while a connection is still closing. */
  void closing(CompletableFuture<?> closed) {
    closing.add(closed);
    closed.whenComplete((done, error) -> closing.remove(closed));
  }

  @Override
  public void close() {
    CompletableFuture.allOf(closing.toArray(CompletableFuture<?>[]::new))
        .exceptionally(error -> null)
        .thenCompose(closed -> CompletableFuture.allOf(shutDown(client), shutDown(unobserved)))
        .whenCompleteAsync(
            (done, error) -> {
              timer.stop();
              connector.shutdownGracefully(0, 2, TimeUnit.SECONDS);
            },
            connector);
  }

  /** This stops its event loop. */
  private static CompletableFuture<Void> shutDown(RedisClient client) {
    client.getResources().shutdown();
    return client.shutdownAsync(0, 2, TimeUnit.SECONDS);
  }
}
