using System.IO;
using System.Linq;
using Newtonsoft.Json;
using Newtonsoft.Json.Linq;
using UnityEngine;

namespace Probes
{
    /// <summary>The scenes of the stand-in player, with the same arguments: --scene FILE [--frames N].</summary>
    sealed class ProbeGame : Game
    {
        public override bool HasPackage => true;

        public override void Build(Vector3 place)
        {
            var scene = JObject.Parse(File.ReadAllText(Argument("--scene")));
            foreach (var field in scene.Descendants().OfType<JProperty>().Reverse().ToArray())
            {
                field.Replace(new JProperty(field.Name.Replace("_", ""), field.Value));
            }
            var reader = new JsonSerializer { NullValueHandling = NullValueHandling.Ignore };
            new GameObject("Director").AddComponent<Director>().Load(scene.ToObject<SceneSpec>(reader));
            new GameObject("Clock").AddComponent<EvenFrames>();
        }
    }

    /// <summary>Gives each frame one FixedUpdate, as the traces have it, whatever Python has asked of the clock.</summary>
    sealed class EvenFrames : MonoBehaviour
    {
        // Powers of two add up exactly. The first FixedUpdate comes at time 0, so the first frame is short.
        const int k_Rate = 32, k_FirstRate = 1024;

        readonly int m_LastFrame = Game.Number("--frames", int.MaxValue);

        void Awake() => SetClock(k_FirstRate);

        void LateUpdate()
        {
            SetClock(k_Rate);
            if (Time.frameCount >= m_LastFrame)
            {
                Application.Quit();
            }
        }

        static void SetClock(int frameRate)
        {
            QualitySettings.vSyncCount = 0;
            (Time.timeScale, Time.fixedDeltaTime, Time.captureFramerate) = (1f, 1f / k_Rate, frameRate);
        }
    }
}
