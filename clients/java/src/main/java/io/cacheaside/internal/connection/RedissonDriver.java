package io.cacheaside.internal.connection;

import io.netty.channel.EventLoopGroup;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.socket.nio.NioSocketChannel;
import io.netty.resolver.DefaultAddressResolverGroup;
import java.lang.reflect.Method;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.api.NodeType;
import org.redisson.client.RedisAskException;
import org.redisson.client.RedisClient;
import org.redisson.client.RedisClientConfig;
import org.redisson.client.RedisOutOfMemoryException;
import org.redisson.client.RedisRedirectException;
import org.redisson.client.WriteRedisConnectionException;
import org.redisson.config.BaseConfig;
import org.redisson.config.ClusterServersConfig;
import org.redisson.config.ConfigSupport;
import org.redisson.config.MasterSlaveServersConfig;
import org.redisson.config.ReplicatedServersConfig;
import org.redisson.config.SentinelServersConfig;
import org.redisson.config.SingleServerConfig;
import org.redisson.connection.ConnectionManager;
import org.redisson.misc.RedisURI;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/**
 * Redisson's low-level client, since its starter may leave out Lettuce's jar. The application's
 * Redisson makes the settings of each connection, so they are the ones that it uses itself.
 */
final class RedissonDriver implements Driver {
  /** Redisson adds this to an error reply, and then the command with its arguments. */
  private static final String ERROR_SUFFIX = ". channel: ";

  private final ConnectionManager manager;
  private final BaseConfig<?> servers;
  private final Map<Address, RedisURI> named = new LinkedHashMap<>();
  private final Discovery discovery;
  private final EventLoopGroup loop;
  private final EventLoopGroup watchersLoop;
  private final ExecutorService connector =
      Executors.newSingleThreadExecutor(IoThreads.named("connect"));

  RedissonDriver(RedisConnectionFactory factory) {
    Object client = new DirectFieldAccessor(factory).getPropertyValue("redisson");
    Assert.isInstanceOf(Redisson.class, client, "cacheaside needs a started, unwrapped Redisson");
    Redisson redisson = (Redisson) client;
    manager = redisson.getCommandExecutor().getConnectionManager();
    servers = ConfigSupport.getConfig(redisson.getConfig());
    discovery = findServers();
    loop = new NioEventLoopGroup(1, IoThreads.named("redisson"));
    watchersLoop = new NioEventLoopGroup(1, IoThreads.named("redisson-near"));
  }

  private Discovery findServers() {
    if (servers instanceof SingleServerConfig single) {
      return new Discovery.Standalone(name(List.of(single.getAddress())).get(0));
    }
    if (servers instanceof SentinelServersConfig config) {
      return new SentinelDiscovery(name(config.getSentinelAddresses()), config.getMasterName());
    }
    if (servers instanceof ClusterServersConfig cluster) {
      return new ClusterDiscovery(name(cluster.getNodeAddresses()));
    }
    if (servers instanceof ReplicatedServersConfig replicated) {
      return RoleDiscovery.among(name(replicated.getNodeAddresses()));
    }
    if (servers instanceof MasterSlaveServersConfig fixed) {
      name(List.of(fixed.getMasterAddress()));
      return RoleDiscovery.among(name(fixed.getSlaveAddresses()));
    }
    throw new IllegalArgumentException("cacheaside cannot use Redisson's " + servers.getClass());
  }

  /** Notes these servers' URLs, and returns all the addresses so far. */
  private List<Address> name(Collection<String> urls) {
    for (String url : urls) {
      RedisURI uri = new RedisURI(url);
      Assert.isTrue(!uri.isUDS(), "cacheaside cannot use a Unix socket through Redisson");
      named.put(new Address(uri.getHost(), uri.getPort()), uri);
    }
    return List.copyOf(named.keySet());
  }

  @Override
  public Discovery discovery() {
    return discovery;
  }

  @Override
  public CompletableFuture<Socket> connect(Address address) {
    return connect(address, loop);
  }

  @Override
  public CompletableFuture<Socket> connectWatcher(Address address) {
    return connect(address, watchersLoop);
  }

  /** A client for each connection, because a client resolves its host's name only once. */
  private CompletableFuture<Socket> connect(Address address, EventLoopGroup on) {
    return CompletableFuture.completedFuture(address)
        .thenComposeAsync(
            to -> RedisClient.create(config(to).setGroup(on)).connectAsync(), connector)
        .thenApply(connection -> new RedissonSocket(connection, this));
  }

  private RedisClientConfig config(Address address) {
    RedisURI seed = named.values().iterator().next();
    RedisURI uri = named.get(address);
    boolean sentinel = uri != null && servers instanceof SentinelServersConfig;
    // A managed cluster announces IP addresses, but its certificate is for its one endpoint.
    String tlsName =
        discovery.isCluster() && named.size() == 1 && !seed.isIP() ? seed.getHost() : null;
    RedisClientConfig config =
        manager
            .createClient(
                sentinel ? NodeType.SENTINEL : NodeType.MASTER,
                uri != null
                    ? uri
                    : behindNat(new RedisURI(seed.getScheme(), address.host(), address.port())),
                tlsName)
            .getConfig();
    if (uri == null && seed.getPassword() != null) {
      config.setUsername(seed.getUsername()).setPassword(seed.getPassword());
    }
    if (config.getSocketChannelClass() != NioSocketChannel.class) {
      // The application's resolver works only on its own kind of event loop.
      config.setResolverGroup(DefaultAddressResolverGroup.INSTANCE);
    }
    // Its PING would time out behind a blocked read, and close the connection.
    return config
        .setPingConnectionInterval(0)
        .setSocketChannelClass(NioSocketChannel.class)
        .setExecutor(connector)
        .setConnectedListener(ignored -> {})
        .setDisconnectedListener(ignored -> {});
  }

  /** By reflection, because NatMapper is in another package since Redisson 4. */
  private RedisURI behindNat(RedisURI announced) {
    Method getter = ClassUtils.getMethod(servers.getClass(), "getNatMapper");
    Method map = ClassUtils.getMethod(getter.getReturnType(), "map", RedisURI.class);
    return (RedisURI)
        ReflectionUtils.invokeMethod(map, ReflectionUtils.invokeMethod(getter, servers), announced);
  }

  /** Puts back what Redisson has taken out of the server's words, and drops what it has added. */
  @Override
  public String errorReply(Throwable error) {
    if (error instanceof RedisRedirectException redirect) {
      RedisURI to = redirect.getUrl();
      String code = error instanceof RedisAskException ? "ASK " : "MOVED ";
      // By reflection, because the getter's type differs in Redisson 4.
      Object slot =
          ReflectionUtils.invokeMethod(ClassUtils.getMethod(error.getClass(), "getSlot"), error);
      return code + slot + " " + to.getHost() + ":" + to.getPort();
    }
    int end = String.valueOf(error.getMessage()).indexOf(ERROR_SUFFIX);
    // A failed write quotes its arguments, which may have the suffix in them.
    if (end < 0 || error instanceof WriteRedisConnectionException) {
      return null;
    }
    return (error instanceof RedisOutOfMemoryException ? "OOM " : "")
        + error.getMessage().substring(0, end);
  }

  @Override
  public void close() {
    watchersLoop
        .shutdownGracefully(0, 2, TimeUnit.SECONDS)
        .addListener(
            first ->
                loop.shutdownGracefully(0, 2, TimeUnit.SECONDS)
                    .addListener(second -> connector.shutdown()));
  }
}
