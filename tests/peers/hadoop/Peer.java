import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** Runs HDFS on a port, and obeys one command for each line of input. Each answer ends with a line that has a dot. */
public class Peer {
  static final long BLOCK_BYTES = 1024;

  public static void main(String[] arguments) throws Exception {
    File data = new File("data").getAbsoluteFile();
    Configuration settings = new Configuration();
    settings.set("dfs.namenode.safemode.extension", "0");
    settings.set("dfs.namenode.fs-limits.min-block-size", "0");
    MiniDFSCluster.Builder builder = new MiniDFSCluster.Builder(settings, data).format(!data.exists());
    FileSystem files = builder.nameNodePort(Integer.parseInt(arguments[0])).build().getFileSystem();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; System.out.println(".")) {
      String[] words = line.split("\t");
      Path path = new Path(words[1]);
      switch (words[0]) {
        case "mkdir" -> files.mkdirs(path);
        case "put", "begin" -> {
          Path first = words[0].equals("put") ? new Path("/incoming") : path;
          var out = files.create(first, true, 4096, (short) 1, BLOCK_BYTES);
          out.write(HexFormat.of().parseHex(words[2]));
          out.hflush();
          if (first != path) {
            out.close();
            files.rename(first, path);
          }
        }
        case "read" -> {
          for (FileStatus file : files.listStatus(path, name -> !name.getName().startsWith("."))) {
            try (var in = files.open(file.getPath())) {
              System.out.println(file.getPath().getName() + "\t" + HexFormat.of().formatHex(in.readAllBytes()));
            }
          }
        }
        default -> throw new IllegalArgumentException(line);
      }
    }
    System.exit(0);
  }
}
