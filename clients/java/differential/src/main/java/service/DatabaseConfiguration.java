package service;

import io.r2dbc.spi.ConnectionFactories;
import javax.sql.DataSource;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.r2dbc.connection.R2dbcTransactionManager;
import org.springframework.r2dbc.core.DatabaseClient;

/** What the service uses beside JPA. As no default candidates, these leave Boot's beans alone. */
@Configuration
class DatabaseConfiguration {
  /** JPA's manager has no savepoints. */
  @Bean(defaultCandidate = false)
  JdbcTransactionManager jdbcTransactions(DataSource source) {
    return new JdbcTransactionManager(source);
  }

  @Bean
  DatabaseClient databaseClient(@Value("${shop.r2dbc-url}") String url) {
    return DatabaseClient.create(ConnectionFactories.get(url));
  }

  @Bean(defaultCandidate = false)
  R2dbcTransactionManager reactiveTransactions(DatabaseClient client) {
    return new R2dbcTransactionManager(client.getConnectionFactory());
  }
}
