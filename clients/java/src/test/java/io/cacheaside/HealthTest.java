package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.cacheaside.internal.connection.Link;
import io.cacheaside.spring.CacheasideHealthAutoConfiguration;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.springframework.boot.actuate.health.HealthIndicator;
import org.springframework.boot.actuate.health.Status;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.data.redis.connection.RedisClusterConfiguration;

/** Boot 4's health classes, and their absence, are tried by the consumer project. */
class HealthTest extends LinkFixture {
  private static ApplicationContextRunner application(Server server) {
    return new ApplicationContextRunner()
        .withConfiguration(AutoConfigurations.of(CacheasideHealthAutoConfiguration.class))
        .withBean(
            Cacheaside.class,
            () ->
                Cacheaside.builder(Setup.JEDIS.factory(List.of(server), 0))
                    .timeout(Setup.PATIENT)
                    .build());
  }

  @Test
  void theIndicatorIsUpOnlyWhileAServerWithTheModuleAnswers() {
    Server server = own(Server.standalone());
    application(server)
        .run(
            context -> {
              HealthIndicator indicator = context.getBean(HealthIndicator.class);
              assertThat(indicator.getHealth(false).getStatus()).isEqualTo(Status.UP);
              server.kill();
              assertThat(indicator.health().getStatus()).isEqualTo(Status.DOWN);
            });
    application(own(new Server()))
        .run(
            context ->
                assertThat(context.getBean(HealthIndicator.class).health().toString())
                    .contains("DOWN", "has not loaded the cacheaside module"));
    assertThat(Path.of("target/test.log"))
        .content()
        .containsPattern("ERROR .*has not loaded the cacheaside module");
  }

  @Test
  void theIndicatorObeysBootsSwitches() {
    var application = application(own(Server.standalone()));
    String allOff = "management.health.defaults.enabled=false";
    for (String off : List.of(allOff, "management.health.cacheaside.enabled=false")) {
      application
          .withPropertyValues(off)
          .run(context -> assertThat(context).doesNotHaveBean(HealthIndicator.class));
    }
    application
        .withPropertyValues(allOff, "management.health.cacheaside.enabled=true")
        .run(context -> assertThat(context).hasSingleBean(HealthIndicator.class));
  }

  @Test
  void onePrimaryWithoutTheModuleFailsTheCheck() {
    Server with = own(Server.clusterNode());
    Server without =
        own(new Server("--cluster-enabled", "yes", "--cluster-port", "" + Server.freePort()));
    with.call("CLUSTER", "ADDSLOTSRANGE", "0", "16382");
    without.call("CLUSTER", "ADDSLOTS", "16383");
    with.meet(without);
    Waits.until(() -> with.says("cluster_slots_assigned:16384", "CLUSTER", "INFO"));
    Link link =
        link(
            Library.LETTUCE.factory(new RedisClusterConfiguration(List.of(with.address()))),
            Setup.PATIENT);
    assertThatThrownBy(link::check).hasMessageContaining("has not loaded the cacheaside module");
  }
}
